"""Has cloud-init read the seed in a directory, and prints what it would then do, as JSON.

No module runs, and nothing is written outside that directory.
"""

import json
import logging
import sys
from pathlib import Path

from cloudinit import stages, util
from cloudinit.config.modules import Modules
from cloudinit.sources.DataSourceNoCloud import DataSourceNoCloud

root = Path(sys.argv[1])
logging.basicConfig(level=logging.WARNING)

image = {
    "users": ["default"],
    "vendor_data": {"enabled": True},
    "system_info": {
        "distro": "debian",
        "paths": {"cloud_dir": str(root / "cloud"), "run_dir": str(root / "run")},
    },
}
stages.fetch_base_config = lambda *_, **__: image
init = stages.Init()
init.initialize()

# Filled in here, because its own search would probe this machine's disks.
source = DataSourceNoCloud(init.cfg, init.distro, init.paths)
source.seed = str(root)
source.metadata = util.load_yaml((root / "meta-data").read_bytes())
source.userdata_raw = (root / "user-data").read_bytes()
source.vendordata_raw = (root / "vendor-data").read_bytes()
source.persist_instance_data()

init.datasource = init.paths.datasource = source
init.instancify()
init.update()
init.consume_data()

scripts = sorted((root / "cloud/instance/scripts/vendor").glob("*"))
scripts = [path.read_bytes().decode() for path in scripts]
json.dump({"config": Modules(init).cfg, "scripts": scripts}, sys.stdout)
