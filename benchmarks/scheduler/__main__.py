from benchmarks.scheduler import core, live

if __name__ == "__main__":
    live.main()
    print()
    core.main()
