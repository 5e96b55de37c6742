"""One module for each rule, under the name that kube-scheduler gives it."""
