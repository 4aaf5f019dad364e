CLASSES = {"BlockCodec": "applications.codec.block_codec"}
