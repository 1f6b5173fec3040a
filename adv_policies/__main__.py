import sys

from adv_policies.commands.main import main

sys.exit(main())
