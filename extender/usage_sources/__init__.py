"""Sources of node and pod usage samples: metrics-server, the kubelets and Prometheus."""
