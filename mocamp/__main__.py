from mocamp.cli.main import main

main()
