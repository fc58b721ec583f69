config:
  scheduler:
    profiles:
      - name: default-scheduler
        config:
          gangScheduling: true
