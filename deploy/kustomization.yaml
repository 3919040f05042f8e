# Set the images, here or in an overlay, and run: kubectl apply --kustomize deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stowage.yaml]
images:
  # newName is where you pushed the image.
  - name: example.com/stowage
    newName: example.com/stowage
    newTag: 0.1.0
  # newTag is your cluster's version, or one minor version older.
  - name: registry.k8s.io/kube-scheduler
    newName: registry.k8s.io/kube-scheduler
    newTag: v1.34.3
