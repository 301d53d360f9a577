"""The mass matrix and Jacobian of a limb, from values that both engines already compute."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from isaacgymenvs_tasks.sim.base import Simulator


class KinematicChain:
    """The D degrees of freedom between the world and a site, ordered from the root.

    Results are float32, and describe the state at the last `step` or `refresh`.
    """

    def __init__(self, sim: Simulator, site: str) -> None:
        if not sim.scene.exposes_dynamics:
            raise ValueError("A KinematicChain needs a scene with exposes_dynamics=True.")
        model = sim.model
        body = model.body_weldid[model.site(site).bodyid[0]]
        dofs: list[int] = []
        dof = model.body_dofadr[body] + model.body_dofnum[body] - 1
        while dof >= 0:
            dofs.insert(0, int(dof))
            dof = model.dof_parentid[dof]

        # The index of each entry in `M`, which stores the lower triangle by rows and omits
        # structural zeros.
        addresses = np.full((model.nv, model.nv), -1)
        for row in dofs:
            stored = model.M_rowadr[row] + np.arange(model.M_rownnz[row])
            columns = model.M_colind[stored]
            addresses[row, columns] = addresses[columns, row] = stored
        entries = torch.from_numpy(addresses[np.ix_(dofs, dofs)]).to(sim.device)

        self._sim = sim
        self._root_body_id = int(model.body_rootid[body])
        self._dofs = torch.tensor(dofs, device=sim.device)
        self._is_stored = entries >= 0
        self._entry_indices = entries.clamp(min=0).flatten()

    def compute_mass_matrix(self) -> Tensor:
        """Return the mass matrix [N, D, D], with each environment's masses and the armature."""
        entries = self._sim.M.float().index_select(1, self._entry_indices)
        return entries.unflatten(1, self._is_stored.shape) * self._is_stored

    def compute_jacobian(self, point: Tensor) -> Tensor:
        """Return the Jacobian [N, 6, D] of `point` [N, 3], which is fixed to the site's body.

        The rows are the linear, then the angular velocity. All values are in the world frame.
        """
        # Each row of `cdof` is an angular, then a linear velocity at the tree's center of mass.
        motions = self._sim.cdof.index_select(1, self._dofs).float()  # [N, D, 6]
        angular = motions[..., :3]
        linear = motions[..., 3:]
        lever_arm = point - self._sim.subtree_com[:, self._root_body_id].float()
        return torch.cat((linear + torch.linalg.cross(angular, lever_arm[:, None]), angular), 2).mT
