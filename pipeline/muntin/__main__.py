from muntin.cli.main import main

main()
