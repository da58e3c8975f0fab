from experiments.benchmarks import main

main()
