"""A tree or a forest from scikit-learn as ONNX, with the outputs of skl2onnx: a label and a map of probabilities."""

from collections import defaultdict

from onnx import TensorProto, helper

DOMAIN = "ai.onnx.ml"


def to_onnx(model):
    trees, classes = [member.tree_ for member in getattr(model, "estimators_", [model])], model.classes_.tolist()
    columns = defaultdict(list)

    def add(prefix, **row):
        for name, value in row.items():
            columns[f"{prefix}_{name}"].append(value)

    for number, tree in enumerate(trees):
        for node, (left, right) in enumerate(zip(tree.children_left, tree.children_right, strict=True)):
            add("nodes", treeids=number, nodeids=node, modes="LEAF" if left < 0 else "BRANCH_LEQ")
            add("nodes", featureids=max(tree.feature[node], 0), values=tree.threshold[node])
            add("nodes", truenodeids=max(left, 0), falsenodeids=max(right, 0))
            for index, share in enumerate(tree.value[node, 0] if left < 0 else ()):
                add("class", treeids=number, nodeids=node, ids=index, weights=share / len(trees))

    is_text = isinstance(classes[0], str)
    kind = TensorProto.STRING if is_text else TensorProto.INT64
    labels = {"classlabels_strings" if is_text else "classlabels_int64s": classes}
    nodes = [
        helper.make_node("TreeEnsembleClassifier", ["X"], ["label", "shares"], domain=DOMAIN, **columns, **labels),
        helper.make_node("ZipMap", ["shares"], ["probabilities"], domain=DOMAIN, **labels),
    ]
    by_class = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, [None, model.n_features_in_])]
    outputs = [
        helper.make_tensor_value_info("label", kind, [None]),
        helper.make_value_info("probabilities", helper.make_sequence_type_proto(by_class)),
    ]
    graph = helper.make_graph(nodes, "trees", inputs, outputs)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid(DOMAIN, 1)])
