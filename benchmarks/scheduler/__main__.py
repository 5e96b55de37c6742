from benchmarks.scheduler import core, holds, live, preemption

if __name__ == "__main__":
    live.main()
    print()
    core.main()
    print()
    preemption.main()
    print()
    holds.main()
