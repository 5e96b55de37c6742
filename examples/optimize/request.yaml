# berth optimize examples/optimize/request.yaml -f examples/optimize/hub.yaml
namespace: default
clusters:
  - name: oregon
    availablePolicies: [{name: whole-gpu}, {name: three-slices}]
  - name: tokyo
    availablePolicies: [{name: whole-gpu}, {name: three-slices}]
targetWorkloads: [{name: chat}, {name: search}, {name: speech}]
preference:
  addOnPlacementScore: throughput
  scoreDimensionFormat: ${app};${device}
