CLASSES = {"BlockCodec": "applications.codec.block_codec", "CodecModel": "applications.codec.model"}
