ignored:
  - DL3008 # Debian removes superseded versions, so pins would break the build with each security update
