kind: product_segments
