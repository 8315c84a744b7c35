# Sends one plan from four pods. Set the image, the server, the load and the volume, and then:
#   START_AT=$(($(date +%s) + 180)) envsubst '$START_AT' < deploy/kubernetes-job.yaml | kubectl create -f -
# Once the Job has ended, merge from any machine that sees the volume: tokenlag report /results/START_AT
apiVersion: batch/v1
kind: Job
metadata:
  generateName: tokenlag-
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A shard that ran again would be late, and one that misses an SLO must not end the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      securityContext:
        fsGroup: 65532
      containers:
        - name: tokenlag
          image: tokenlag:0.1.0
          args: [run, "llm-server:8000", --rate, "400", --duration, 5m, --start-at, "$START_AT", --out, "/results/$START_AT"]
          env:
            # Kubernetes gives each pod its index but not the count. Keep it equal to completions.
            - name: TOKENLAG_SHARDS
              value: "4"
          resources:
            # No CPU limit: throttling would make sends late.
            requests: {cpu: "2", memory: 512Mi}
          volumeMounts:
            - {name: results, mountPath: /results}
      volumes:
        - name: results
          persistentVolumeClaim:
            claimName: tokenlag-results # ReadWriteMany
