from benchmarks.scheduler import core, gpus, holds, live, preemption

if __name__ == "__main__":
    live.main()
    print()
    core.main()
    print()
    preemption.main()
    print()
    gpus.main()
    print()
    holds.main()
