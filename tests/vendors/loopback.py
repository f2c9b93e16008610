"""A vendor's queue on a loopback port, with faults that a test can order."""

import json
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

KEY = "swordfish"


@dataclass
class Received:
    """`stage` is queued, running, failed, done or cancelled. `share` of it has run, or will."""

    body: Any
    failure: str | None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    stage: str = "queued"
    share: float = 1.0
    forgotten: bool = False
    result: Any = None


class Fault(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


class Queue:
    """A subclass has `prices`, as qanom's settings, and its own `price` of a job.

    `faults` maps "submit", "accepted", "poll" and "cancel" to what the next such requests meet.
    Unless it is `holding`, a job has ended when it is first looked at. While it is `crossing`, a
    job finishes just as the request to cancel it arrives.
    """

    def __init__(self):
        self.jobs, self.failing, self.holding, self.crossing = [], {}, False, False
        self.faults = {"submit": [], "accepted": [], "poll": [], "cancel": []}

    def accept(self, body):
        self.meet("submit")
        self.check(body)
        self.jobs.append(job := Received(body, self.failing.get(len(self.jobs))))
        self.meet("accepted")
        return job

    def check(self, body):
        """Raises a `Fault` for a job outside the vendor's schema or limits."""

    def polled(self, job_id):
        self.meet("poll")
        return self.job(job_id)

    def job(self, job_id):
        if not (found := [job for job in self.listed() if job.id == job_id]):
            raise Fault(404, "no such job")
        return found[0]

    def listed(self):
        return [job for job in self.jobs if not job.forgotten]

    def meet(self, phase):
        if self.faults[phase] and (fault := self.faults[phase].pop(0)):
            raise fault

    def finish(self, job):
        if job.stage in ("queued", "running"):
            job.stage = "failed" if job.failure else "done"

    def stage(self, job):
        if not self.holding:
            self.finish(job)
        return job.stage

    def state(self, job, *names):
        """By the vendor's names for the five stages."""
        return names[("queued", "running", "failed", "done", "cancelled").index(self.stage(job))]

    def cancel(self, job):
        self.meet("cancel")
        if self.crossing:
            self.finish(job)
        if self.stage(job) not in ("queued", "running"):
            raise Fault(409, "the job has ended")
        job.stage, job.share = "cancelled", 0.5 * (job.stage == "running")

    def bill(self):
        """What has been charged, and what will be unless it is cancelled."""
        return sum(self.price(job) for job in self.jobs if job.share)


def demand(condition, message):
    if not condition:
        raise Fault(400, message)


class Loopback(Queue):
    """A subclass answers `serve(method, path, query, body)` with JSON."""

    def __init__(self):
        super().__init__()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                address = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                path = [unquote(part) for part in address.path.strip("/").split("/")]
                service.headers = self.headers
                try:
                    status, reply = (
                        200,
                        service.serve(self.command, path, parse_qs(address.query), body),
                    )
                except Fault as fault:
                    status, reply = fault.status, service.complaint(fault)
                text = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            do_GET = do_POST = do_PUT = answer

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def complaint(self, fault):
        return {"message": fault.message}

    def close(self):
        self._server.shutdown()
        self._server.server_close()
