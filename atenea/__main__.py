from atenea.cli.main import main

main()
