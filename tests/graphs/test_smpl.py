import pickle
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import torch

from meshgraph.graphs import Body, Skeleton

SMPL = list(Skeleton.named("smpl24").parents)


def with_fingers(parents):
    for wrist in (20,) * 5 + (21,) * 5:
        parents = [*parents, wrist, len(parents), len(parents) + 1]
    return parents


FAMILIES = {
    "smpl": (SMPL, 6890),
    "smplh": (with_fingers(SMPL[:22]), 6890),
    "smplx": (with_fingers([*SMPL[:22], 15, 15, 15]), 10475),
}


def random_model(parents, count):
    rng, joints = np.random.default_rng(0), len(parents)
    regressor = rng.random((joints, count)) ** 200
    regressor[regressor < 0.01] = 0
    regressor[:, 0] += 0.01
    weights = rng.random((count, joints)) ** 8
    return {
        "v_template": rng.normal(0, 0.3, (count, 3)),
        "f": rng.integers(0, count, (2 * count, 3)).astype("u4"),
        "weights": weights / weights.sum(1, keepdims=True),
        "J_regressor": regressor / regressor.sum(1, keepdims=True),
        "shapedirs": rng.normal(0, 0.01, (count, 3, 20 if joints == 55 else 10)),
        "posedirs": rng.normal(0, 0.01, (count, 3, 9 * (joints - 1))).astype("f4"),
        "kintree_table": np.array([parents, range(joints)]).astype("u4"),
        "lmk_faces_idx": np.arange(51),
        "lmk_bary_coords": np.full((51, 3), 1 / 3),
        **{f"hands_components{side}": np.eye(45) for side in "lr"},
        **{f"hands_mean{side}": np.zeros(45) for side in "lr"},
    }


@pytest.mark.parametrize(
    ("family", "suffix"), [("smpl", "pkl"), ("smplh", "pkl"), ("smplh", "npz"), ("smplx", "npz")]
)
def test_poses_as_the_smplx_package_does(tmp_path, family, suffix):
    smplx = pytest.importorskip("smplx")
    model, path = random_model(*FAMILIES[family]), tmp_path / f"model.{suffix}"
    if suffix == "npz":
        np.savez(path, **model)
    else:
        path.write_bytes(
            pickle.dumps(model | {"J_regressor": scipy.sparse.csc_matrix(model["J_regressor"])})
        )
    body = Body.from_smpl(path)
    joints = len(body.skeleton)
    rotvecs, shape, shift = (
        0.5 * torch.randn(2, joints, 3),
        torch.randn(2, len(body.rig.shapes)),
        torch.randn(2, 3),
    )
    parts = {
        "global_orient": rotvecs[:, :1],
        "body_pose": rotvecs[:, 1 : 24 if family == "smpl" else 22],
    }
    if family != "smpl":
        parts |= {"left_hand_pose": rotvecs[:, -30:-15], "right_hand_pose": rotvecs[:, -15:]}
    if family == "smplx":
        parts |= {
            "jaw_pose": rotvecs[:, 22],
            "leye_pose": rotvecs[:, 23],
            "reye_pose": rotvecs[:, 24],
            "expression": shape[:, 10:],
        }
    theirs = getattr(smplx, family.upper())(str(path), ext=suffix, use_pca=False, batch_size=2)
    expected = theirs(
        betas=shape[:, :10], transl=shift, **{k: v.flatten(1) for k, v in parts.items()}
    )
    posed = body.pose(rotvecs, shape, shift)
    torch.testing.assert_close(posed.vertices, expected.vertices, atol=2e-5, rtol=0)
    torch.testing.assert_close(posed.joints, expected.joints[:, :joints], atol=2e-5, rtol=0)
    assert body.skeleton.names[20] == "left_wrist"
    torch.testing.assert_close(body.skinning, torch.tensor(model["weights"]).float())


def test_deformers_pattern_on_smpl(tmp_path):
    model = random_model(SMPL, 24) | {
        "weights": np.eye(24),
        "J_regressor": np.eye(24),
    }  # a vertex for each bone
    np.savez(tmp_path / "model.npz", **model)
    source, target = (
        Body.from_smpl(tmp_path / "model.npz").with_joints("lsp14").attention_graph().edge_index
    )
    columns = [8, 5, 2, 1, 4, 7, 21, 19, 17, 16, 18, 20, 12, 15]
    folded = {3: 0, 6: 0, 10: 7, 11: 8, 22: 20, 23: 21}
    for joint, column in enumerate(columns):
        expected = {bone for bone in range(24) if folded.get(bone, bone) in (column, SMPL[column])}
        assert set((target[(source == joint) & (target >= 14)] - 14).tolist()) == expected


def test_a_chumpy_pickle_without_chumpy(tmp_path, monkeypatch):
    module = types.ModuleType("chumpy.ch")
    for name in ("Ch", "Select"):
        setattr(module, name, type(name, (), {"__module__": "chumpy.ch"}))

    def chumpy(kind, **state):
        item = kind()
        item.__dict__.update(state, _dirty_vars=set())
        return item

    model = random_model(SMPL, 50)
    wide = chumpy(module.Ch, x=np.asfortranarray(np.concatenate([model["shapedirs"]] * 2, -1)))
    chosen = np.arange(50 * 3 * 20).reshape(50, 3, 20)[..., :10].ravel()
    stored = model | {
        "v_template": chumpy(module.Ch, x=model["v_template"]),
        "shapedirs": chumpy(module.Select, a=wide, idxs=chosen, preferred_shape=(50, 3, 10)),
        "J_regressor": scipy.sparse.csc_matrix(model["J_regressor"]),
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", module)
        patch.setitem(sys.modules, "chumpy.ch", module)
        content = (
            pickle.dumps(stored, 2)
            .replace(b"numpy._core", b"numpy.core")
            .replace(b"sparse._csc", b"sparse.csc")
        )
    (tmp_path / "old.pkl").write_bytes(content)
    body = Body.from_smpl(tmp_path / "old.pkl")
    assert "chumpy" not in sys.modules
    for found, key in (
        (body.vertices, "v_template"),
        (body.regressor, "J_regressor"),
        (body.rig.shapes.permute(1, 2, 0), "shapedirs"),
    ):
        torch.testing.assert_close(found, torch.tensor(model[key]).float())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": None}, "lacks weights"),
        ({"weights": np.ones((50, 23))}, r"weights should have shape \[50, 24\]"),
        ({"f": np.array([[0, 1, 50]])}, "vertex 50"),
        ({"v_template": np.full((50, 3), np.nan)}, "NaN"),
    ],
)
def test_a_broken_model_is_named(tmp_path, change, message):
    model = {k: v for k, v in (random_model(SMPL, 50) | change).items() if v is not None}
    np.savez(tmp_path / "model.npz", **model)
    with pytest.raises(ValueError, match=f"model.npz is not a SMPL model.*{message}"):
        Body.from_smpl(tmp_path / "model.npz")
