# Scores from `berth scorer sample --port 8000 --prometheus URL`: one item for each namespace.
apiVersion: dynamic-scoring.open-cluster-management.io/v1alpha1
kind: DynamicScorer
metadata:
  name: mean-cpu
  annotations:
    berth.dev/aggregation: Max # of the pods in a namespace
spec:
  description: The mean CPU use of each namespace's busiest pod
  configURL: http://127.0.0.1:8000/config
  configSyncMode: Full
  scoreDestination: AddOnPlacementScore
  scoreDimensionFormat: ${namespace}
---
# Without this, the DynamicScorers of its namespace go to no cluster.
apiVersion: dynamic-scoring.open-cluster-management.io/v1alpha1
kind: DynamicScoringConfig
metadata:
  name: dynamic-scoring-config
spec:
  masks:
    - {clusterName: cluster2, scoreName: sample_my_score}
