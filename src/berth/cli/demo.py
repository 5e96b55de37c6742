from berth.errors import BerthError


def demo() -> None:
    """Score, place, dispatch, schedule and size on a sandbox of three clusters, then clean up."""
    from berth.kube import logs, process
    from berth.sandbox.demo import story

    logs.configure("warning")
    if not process.run(story.run()):
        raise BerthError("the demo was stopped before its end")
