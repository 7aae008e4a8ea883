import pickle
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import torch

from meshgraph.graphs import Body, Skeleton

SMPL_JOINTS = Skeleton.named("smpl24")
SMPL = list(SMPL_JOINTS.parents)
NUM_BODY_JOINTS = 22  # all but SMPL's two hands
NUM_FINGER_JOINTS = 15  # of each hand
NUM_BETAS = 10


def with_fingers(parents):
    """Adds five fingers of three joints to each wrist."""
    parents = list(parents)
    for wrist in ("left_wrist", "right_wrist"):
        for _ in range(5):
            knuckle = len(parents)
            parents += [SMPL_JOINTS.index(wrist), knuckle, knuckle + 1]
    return parents


JAW_AND_EYES = [SMPL_JOINTS.index("head")] * 3
SMPL_H = with_fingers(SMPL[:NUM_BODY_JOINTS])
SMPL_X = with_fingers(SMPL[:NUM_BODY_JOINTS] + JAW_AND_EYES)

# The joints' parents, and the number of vertices.
FAMILIES = {"smpl": (SMPL, 6890), "smplh": (SMPL_H, 6890), "smplx": (SMPL_X, 10475)}


def random_model(parents, num_vertices):
    """The arrays of a model file."""
    random = np.random.default_rng(0)
    num_joints = len(parents)
    num_shapes = 2 * NUM_BETAS if parents == SMPL_X else NUM_BETAS  # SMPL-X adds expressions

    # High powers leave few large weights in a row.
    regressor = random.random((num_joints, num_vertices)) ** 200
    regressor[regressor < 0.01] = 0
    regressor[:, 0] += 0.01
    weights = random.random((num_vertices, num_joints)) ** 8

    return {
        "v_template": random.normal(0, 0.3, (num_vertices, 3)),
        "f": random.integers(0, num_vertices, (2 * num_vertices, 3)).astype("u4"),
        "weights": weights / weights.sum(1, keepdims=True),
        "J_regressor": regressor / regressor.sum(1, keepdims=True),
        "shapedirs": random.normal(0, 0.01, (num_vertices, 3, num_shapes)),
        "posedirs": random.normal(0, 0.01, (num_vertices, 3, 9 * (num_joints - 1))).astype("f4"),
        "kintree_table": np.array([parents, range(num_joints)]).astype("u4"),
        # Only the smplx package reads these.
        "lmk_faces_idx": np.arange(51),
        "lmk_bary_coords": np.full((51, 3), 1 / 3),
        "hands_componentsl": np.eye(45),
        "hands_componentsr": np.eye(45),
        "hands_meanl": np.zeros(45),
        "hands_meanr": np.zeros(45),
    }


def write_model(path, model):
    if path.suffix == ".npz":
        np.savez(path, **model)
    else:
        sparse_regressor = scipy.sparse.csc_matrix(model["J_regressor"])
        path.write_bytes(pickle.dumps(model | {"J_regressor": sparse_regressor}))


def smplx_arguments(family, rotvecs, shape):
    """Our rotations and shape, under the names by which the smplx package takes them."""
    arguments = {"betas": shape[:, :NUM_BETAS], "global_orient": rotvecs[:, 0]}
    if family == "smpl":
        arguments["body_pose"] = rotvecs[:, 1:]
    else:
        arguments["body_pose"] = rotvecs[:, 1:NUM_BODY_JOINTS]
        arguments["left_hand_pose"] = rotvecs[:, -2 * NUM_FINGER_JOINTS : -NUM_FINGER_JOINTS]
        arguments["right_hand_pose"] = rotvecs[:, -NUM_FINGER_JOINTS:]
    if family == "smplx":
        for joint, name in enumerate(["jaw_pose", "leye_pose", "reye_pose"], NUM_BODY_JOINTS):
            arguments[name] = rotvecs[:, joint]
        arguments["expression"] = shape[:, NUM_BETAS:]
    return {name: value.flatten(1) for name, value in arguments.items()}


@pytest.mark.parametrize(
    ("family", "suffix"), [("smpl", "pkl"), ("smplh", "pkl"), ("smplh", "npz"), ("smplx", "npz")]
)
def test_poses_as_the_smplx_package_does(tmp_path, family, suffix):
    smplx = pytest.importorskip("smplx")
    model = random_model(*FAMILIES[family])
    path = tmp_path / f"model.{suffix}"
    write_model(path, model)

    body = Body.from_smpl(path)
    assert body.skeleton.names[20] == "left_wrist"
    torch.testing.assert_close(body.skinning, torch.tensor(model["weights"]).float())

    num_joints = len(body.skeleton)
    rotvecs = 0.5 * torch.randn(2, num_joints, 3)
    shape = torch.randn(2, len(body.rig.shapes))
    translation = torch.randn(2, 3)
    posed = body.pose(rotvecs, shape, translation)

    reference = getattr(smplx, family.upper())(str(path), ext=suffix, use_pca=False, batch_size=2)
    expected = reference(transl=translation, **smplx_arguments(family, rotvecs, shape))
    torch.testing.assert_close(posed.vertices, expected.vertices, atol=2e-5, rtol=0)
    torch.testing.assert_close(posed.joints, expected.joints[:, :num_joints], atol=2e-5, rtol=0)


def test_deformers_pattern_on_smpl(tmp_path):
    one_vertex_a_bone = {"weights": np.eye(24), "J_regressor": np.eye(24)}
    write_model(tmp_path / "model.npz", random_model(SMPL, 24) | one_vertex_a_bone)
    body = Body.from_smpl(tmp_path / "model.npz").with_joints("lsp14")
    source, target = body.attention_graph().edge_index
    vertex = target - len(body.skeleton)

    # SMPL's bone for each of the 14 joints, and the ancestor for each bone that none reaches.
    joint_bones = [8, 5, 2, 1, 4, 7, 21, 19, 17, 16, 18, 20, 12, 15]
    counts_as = {3: 0, 6: 0, 10: 7, 11: 8, 22: 20, 23: 21}
    for joint, joint_bone in enumerate(joint_bones):
        reached = (joint_bone, SMPL[joint_bone])
        expected = {bone for bone in range(24) if counts_as.get(bone, bone) in reached}
        assert set(vertex[(source == joint) & (vertex >= 0)].tolist()) == expected


def chumpy_pickle(model, monkeypatch):
    """The model as the official files hold it: with chumpy's objects, and old module names."""
    chumpy = types.ModuleType("chumpy.ch")
    chumpy.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    chumpy.Select = type("Select", (), {"__module__": "chumpy.ch"})

    def instance(kind, **state):
        item = kind()
        vars(item).update(state, _dirty_vars=set())
        return item

    # The shape directions are stored as a selection from a wider array.
    shapes = model["shapedirs"]
    wide = np.asfortranarray(np.concatenate([shapes, shapes], -1))
    selected = np.arange(wide.size).reshape(wide.shape)[..., :NUM_BETAS].ravel()
    selection = instance(
        chumpy.Select, a=instance(chumpy.Ch, x=wide), idxs=selected, preferred_shape=shapes.shape
    )
    stored = model | {
        "v_template": instance(chumpy.Ch, x=model["v_template"]),
        "shapedirs": selection,
        "J_regressor": scipy.sparse.csc_matrix(model["J_regressor"]),
    }

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", chumpy)
        patch.setitem(sys.modules, "chumpy.ch", chumpy)
        content = pickle.dumps(stored, protocol=2)
    return content.replace(b"numpy._core", b"numpy.core").replace(b"sparse._csc", b"sparse.csc")


def test_a_chumpy_pickle_is_read_without_chumpy(tmp_path, monkeypatch):
    model = random_model(SMPL, 50)
    (tmp_path / "old.pkl").write_bytes(chumpy_pickle(model, monkeypatch))

    body = Body.from_smpl(tmp_path / "old.pkl")
    assert "chumpy" not in sys.modules
    loaded = {
        "v_template": body.vertices,
        "J_regressor": body.regressor,
        "shapedirs": body.rig.shapes.permute(1, 2, 0),
    }
    for key, tensor in loaded.items():
        torch.testing.assert_close(tensor, torch.tensor(model[key]).float())


@pytest.mark.parametrize(
    ("key", "array", "message"),
    [
        ("weights", None, "lacks weights"),
        ("weights", np.ones((50, 23)), r"weights should have shape \[50, 24\]"),
        ("f", np.array([[0, 1, 50]]), "vertex 50"),
        ("v_template", np.full((50, 3), np.nan), "NaN"),
    ],
)
def test_a_broken_model_is_named(tmp_path, key, array, message):
    model = random_model(SMPL, 50)
    if array is None:
        del model[key]
    else:
        model[key] = array
    write_model(tmp_path / "model.npz", model)

    with pytest.raises(ValueError, match=f"model.npz is not a SMPL model.*{message}"):
        Body.from_smpl(tmp_path / "model.npz")
