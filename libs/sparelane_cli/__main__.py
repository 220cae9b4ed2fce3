from sparelane_cli.main import main

main()
