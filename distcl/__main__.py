from distcl.cli.app import main

main()
