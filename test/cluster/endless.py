"""A cluster that trains until a test has had its way with it, however fast the host is."""

import signal

from harness import ENDLESS, sets, until

STEPS_PER_EPOCH = 32
STRATEGIES = {
    "sync": {"mode": "ps", "sync": True},
    "async": {"mode": "ps", "sync": False},
    "collective": {"mode": "collective"},
}


class Endless:
    def __init__(
        self,
        host,
        mode="sync",
        *changes,
        workers=2,
        servers=2,
        accelerators=0,
        strategy=None,
        **sections,
    ):
        self.host, self.mode = host, mode
        self.job = host.write_job(strategy=STRATEGIES[mode] | (strategy or {}), **sections)
        self.arguments = [self.job, *ENDLESS, *sets(*changes), "--output", "out"]
        self.daemons = host.cluster(
            *self.arguments[:-2], workers=workers, servers=servers, accelerators=accelerators
        )
        self.advance()

    def __getitem__(self, name):
        return self.daemons[name]

    def status_once(self, condition, what):
        return until(lambda: (status := self.host.status()) and condition(status) and status, what)

    def advance(self, steps=3):
        """The status once training is under way, with no copy, and has gone on from there."""

        def is_steady(status):
            return status["state"] == "training" and not status["copying"]

        step = self.status_once(is_steady, "training")["step"]
        return self.status_once(lambda s: is_steady(s) and s["step"] >= step + steps, "more steps")

    def working(self):
        return {node["name"]: node for node in self.advance()["nodes"] if node["threads"]}

    def kill(self, name):
        self[name].popen.kill()
        self[name].popen.wait()

    def stop(self):
        """The summary, after a stop by SIGTERM."""
        self["scheduler"].popen.terminate()
        self["scheduler"].ends(-signal.SIGTERM, "the same command resumes from step")
        return self.host.summary()

    def check(self, *changes, **cluster):
        self.advance()
        return finish(self.host, self.job, self.stop()["steps"], self.mode, *changes, **cluster)


def finish(host, job, step, mode="sync", *changes, workers=0, servers=0):
    """Resumes for a little longer, holds the result to an undisturbed run, and returns it."""
    # Asynchronous lanes drift apart, and a run cannot end before its furthest one.
    epochs = step * (4 if mode == "async" else 1) // STEPS_PER_EPOCH + 1
    arguments = [job, *sets(f"trainer.epochs={epochs}")]
    if workers:
        daemons = host.cluster(*arguments, *sets(*changes), workers=workers, servers=servers)
        first = [daemon.ends() for daemon in daemons.values()][0]
    else:
        first = host.start("worker", *arguments, *sets(*changes), "--output", "out").ends()
    assert "resuming from checkpoint" in first.log
    summary = host.summary()
    assert summary["examples"] == 2000 * epochs
    assert f"each row once in {epochs:,} whole epoch" in host.run(
        "ms-sched", "inspect", "out/model"
    )
    if mode != "async" and "FLOTILLA_CUDA_PLUGIN" not in host.everywhere:
        assert summary["model_digest"] == host.train(*arguments)["model_digest"]
    return summary
