import os
import subprocess
import sys

# A step whose SIGTERM arrives between its request and the answer, over the real channel of Airflow's tasks.
STOPPED_MID_REQUEST = """
import os, signal, socket, threading, time
from airflow.sdk.execution_time import comms
from tillwise.orchestration.airflow.step import Step

ours, theirs = socket.socketpair()
channel = comms.CommsDecoder(socket=ours)
step = Step(task_id="step", work=print)
signal.signal(signal.SIGTERM, lambda *_: step.on_kill())

def supervise():
    for number in range(2):
        theirs.recv(2**16)
        if not number:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.2)
        answer = comms.VariableResult(key=f"answer {number}", value="").model_dump()
        theirs.sendall(comms._ResponseFrame(number, answer).as_bytes())

threading.excepthook = lambda _: theirs.close()  # or a mistake here would hang the test
threading.Thread(target=supervise, daemon=True).start()
try:
    channel.send(comms.GetVariable(key="first"))
    time.sleep(60)
except SystemExit:
    print(channel.send(comms.GetVariable(key="second")).key)
"""


def test_a_step_that_is_stopped_mid_request_can_still_ask_airflow_how_to_close(tmp_path):
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", STOPPED_MID_REQUEST], env=environment, text=True)
    assert printed.splitlines()[-1] == "answer 1"
