from berth.api.sizing import SizingPolicy
from berth.kube.crds import AGE, Column, Definition, condition_column

DEFINITIONS = (
    Definition(
        SizingPolicy,
        columns=(
            Column("Mode", ".spec.mode"),
            Column("Replicas", ".status.replicas", "integer"),
            Column("Desired", ".status.desired", "integer"),
            condition_column("Ready", "Ready"),
            condition_column("Outlook", "Forecasting", "reason"),
            condition_column("Sufficient", "Sufficient"),
            AGE,
        ),
    ),
)
