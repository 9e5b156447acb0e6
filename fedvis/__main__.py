from fedvis.cli.main import main

main()
