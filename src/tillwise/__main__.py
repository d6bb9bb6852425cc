from tillwise.cli import main

main()
