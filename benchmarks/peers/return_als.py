"""implicit's ALS with its defaults: fit on a matrix of counts, then a list for every customer."""

import json
import sys
import time

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

counts = sparse.csr_matrix(sparse.load_npz(sys.argv[1]), dtype=np.float32)
customers, times = np.arange(counts.shape[0]), []
with threadpool_limits(1, "blas"):  # as implicit asks; its own threads take every core
    for _ in range(2):
        start = time.perf_counter()
        model = AlternatingLeastSquares(random_state=0, use_gpu=False)
        model.fit(counts, show_progress=False)
        lists, _ = model.recommend(customers, counts, N=int(sys.argv[2]), filter_already_liked_items=False)
        times.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(times), "lists": len(lists)}))
