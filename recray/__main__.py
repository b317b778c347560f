from recray.cli import main

main()
