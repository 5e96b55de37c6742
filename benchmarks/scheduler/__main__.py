from benchmarks.scheduler import core, live, preemption

if __name__ == "__main__":
    live.main()
    print()
    core.main()
    print()
    preemption.main()
