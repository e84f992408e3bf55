from mocamp.commands.main import main

main()
