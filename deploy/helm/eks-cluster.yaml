# For eksctl. Replace the bucket's name, here and in eks-values.yaml.
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: berth, region: us-east-1}

addons: [{name: eks-pod-identity-agent}]

managedNodeGroups:
  - name: control-plane
    instanceType: m6i.large
    desiredCapacity: 3
    privateNetworking: true
  # Metal instances have KVM. Keep to one type: a snapshot's memory loads only on the CPU model that it was taken on.
  - name: sandboxes
    instanceType: m6i.metal
    desiredCapacity: 2
    volumeSize: 2000
    privateNetworking: true
    disablePodIMDS: true
    labels: {berth: node}
    taints: [{key: berth, value: node, effect: NoSchedule}]

iam:
  podIdentityAssociations:
    - namespace: berth
      serviceAccountName: berth-node
      permissionPolicy:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: arn:aws:s3:::example-bucket/berth/*
          # Without ListBucket, S3 answers 403 for an object that is missing.
          - Effect: Allow
            Action: [s3:ListBucket, s3:ListBucketMultipartUploads]
            Resource: arn:aws:s3:::example-bucket
