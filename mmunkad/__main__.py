from mmunkad.cli.main import main

main()
