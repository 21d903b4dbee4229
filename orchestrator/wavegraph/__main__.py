from wavegraph.cli import main

main()
