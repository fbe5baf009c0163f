"""The daemon's client of the DIC worker process.

A thread would hold the GIL for seconds while numba compiles the kernels, and could not be terminated.
"""

from lambwatch.daemon.config.dic import DicConfig
from lambwatch.daemon.errors import DaemonError
from lambwatch.daemon.imaging.dic_worker_protocol import DicRequest, DicResponse
from lambwatch.drivers.camera import Image
from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.worker_process import WorkerProcess

DIC_TIMEOUT_S = 600.0
_HANDLER_FACTORY = "lambwatch.daemon.imaging.dic_worker:create_request_handler"


class DicWorkerClient:
    """Sends images to the worker process, and replaces the process after a failure."""

    def __init__(self, config: DicConfig) -> None:
        self._config = config
        self._loaded_reference: Image | None = None
        self.process = self._create_process()

    async def measure_image(self, reference: Image, image: Image | None) -> DicResponse:
        """Correlate `image` with `reference`, or only validate `reference` if `image` is None.

        Raises `DaemonError` if the worker exits or does not respond within `DIC_TIMEOUT_S`.
        """
        request = DicRequest(None if reference is self._loaded_reference else reference, image)
        try:
            response: DicResponse = await self.process.send_request(request, DIC_TIMEOUT_S)
        except InstrumentError as error:
            self.process, self._loaded_reference = self._create_process(), None
            raise DaemonError(str(error)) from None
        self._loaded_reference = None if response.is_reference_rejected else reference
        return response

    def _create_process(self) -> WorkerProcess:
        return WorkerProcess("the DIC worker", _HANDLER_FACTORY, self._config, max_timeout_s=DIC_TIMEOUT_S)
