from minifs.cli import main

main()
