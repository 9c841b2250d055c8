from aioshard.cli import main

main()
