from atenea_helper.x11.tools import main

main()
