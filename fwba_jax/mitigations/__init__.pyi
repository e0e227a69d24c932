from ._debias import balancing_threshold as balancing_threshold
from ._named import MITIGATIONS as MITIGATIONS
from ._task import Mitigation as Mitigation
from ._task import Task as Task
