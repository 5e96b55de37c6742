import signal

from berth.signals import end_at_once_on


def main() -> None:
    end_at_once_on(signal.SIGTERM)  # The imports take seconds on a busy node.
    from berth import cli

    cli.main()


if __name__ == "__main__":
    main()
