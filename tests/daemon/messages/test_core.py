import subprocess
import sys

FORK_SCRIPT = """
import os
from lambwatch.daemon.messages.core import Message
child = os.fork()
os.write(1, f"{Message(site='a', structure='b', time=0).id} ".encode())
os.waitpid(child, 0) if child else os._exit(0)
"""


def test_message_id_after_fork_differs_from_parent():
    assert len(set(subprocess.check_output([sys.executable, "-c", FORK_SCRIPT]).split())) == 2
