"""Communication between ranks."""

import subprocess
import sys

from tests.support import ROOT

# Rank 0 lets go of its tensor before rank 1 joins in, so the group's thread is the one to free it.
SLOW_TO_FREE = """
import sys, time, torch, torch.distributed as dist
from lightning_app.collectives import connect

class Slow:
    def __del__(self, sleep=time.sleep):
        for _ in range(1000):
            sleep(0.001)

rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
connect()
time.sleep(0.2 * rank)
tensor = torch.ones(1)
tensor.slow = Slow()
dist.all_reduce(tensor, async_op=True)
del tensor
time.sleep(0.4)
"""


def test_a_rank_exits_cleanly_while_a_thread_still_frees_its_last_tensor(tmp_path):
    meeting = (tmp_path / "meeting").as_uri()
    ranks = [
        subprocess.Popen([sys.executable, "-c", SLOW_TO_FREE, rank, meeting], cwd=ROOT)
        for rank in "01"
    ]
    assert [rank.wait(timeout=900) for rank in ranks] == [0, 0]
