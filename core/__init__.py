"""What the front door, workflows, activities and evaluation share."""

import sys

from core.moved import OldPaths

sys.meta_path.insert(0, OldPaths())
