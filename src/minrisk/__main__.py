from minrisk.cli import main

main()
