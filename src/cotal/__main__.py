from cotal.cli import main

main()
