"""Runs Mosquitto and `mosquitto_sub` on loopback for tests."""

import json
import os
import shutil
import socket
import subprocess
import threading

from support import skip_missing_dependency
from support.polling import wait_until_blocking


def find_executable(name):
    """Return the path of the executable `name`, or report the missing dependency."""
    executable_path = shutil.which(
        name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"])
    )
    return executable_path or skip_missing_dependency(f"{name} is not installed")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        return probe_socket.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe_socket:
        return probe_socket.connect_ex(("127.0.0.1", port)) == 0


class Subscriber:
    """Records every lambwatch message on a broker. The constructor waits until it is subscribed."""

    def __init__(self, port):
        self.received_messages = []
        connection_options = ["-h", "127.0.0.1", "-p", str(port)]
        command = [
            find_executable("mosquitto_sub"),
            *connection_options,
            "-t",
            "lambwatch/#",
            "-t",
            "ready",
            "-q",
            "1",
            "-v",
        ]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._thread = threading.Thread(target=self._read)
        self._thread.start()
        ping_command = [find_executable("mosquitto_pub"), *connection_options, "-t", "ready", "-m", "{}"]
        wait_until_blocking(lambda: subprocess.call(ping_command) == 0 and self.get_messages("ready"))

    def get_messages(self, name):
        """Return the received messages whose topic ends with the level `name`."""
        return [
            message for topic, message in list(self.received_messages) if topic.rsplit("/", 1)[-1] == name
        ]

    def close(self):
        self._process.kill()
        self._process.wait()
        self._thread.join()
        self._process.stdout.close()

    def _read(self):
        for line in self._process.stdout:
            topic, brace, remainder = line.partition(" {")
            if brace:
                self.received_messages.append((topic, json.loads(brace + remainder)))


class Mosquitto:
    """A Mosquitto process on a free port. Edit the file `config` before `start` to configure it."""

    def __init__(self, directory):
        self.port = find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.config = directory / "mosquitto.conf"
        self.config.write_text(f"listener {self.port} 127.0.0.1\nallow_anonymous true\n")
        self._process, self._subscribers = None, []

    def start(self):
        self._process = subprocess.Popen(
            [find_executable("mosquitto"), "-c", self.config], stderr=subprocess.DEVNULL
        )
        wait_until_blocking(lambda: is_listening(self.port))

    def subscribe(self):
        self._subscribers.append(Subscriber(self.port))
        return self._subscribers[-1]

    def publish(self, topic, payload, *options):
        connection_options = ["-h", "127.0.0.1", "-p", str(self.port), "-t", topic, "-q", "1"]
        subprocess.run(
            [find_executable("mosquitto_pub"), *connection_options, "-m", payload, *options], check=True
        )

    def stop(self):
        while self._subscribers:
            self._subscribers.pop().close()
        if self._process:
            self._process.kill()
            self._process.wait()
