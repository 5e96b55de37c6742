from benchmarks.placement import core, live

core.main()
live.main()
