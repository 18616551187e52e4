network:
  version: 2
  ethernets:
    first:
      match: {name: "en*s5"}
      dhcp4: true
