# The decoders of images and audio. Without them, the library refuses such files and says why.
option(PUNA_CODECS "Decode images and audio" ON)
if(PUNA_CODECS)
  list(APPEND PUNA_PACKAGES libjpeg spng libwebpdemux libwebp sndfile libmpg123 soxr)
  set(unused_codec_sources "/src/media/no_codecs\\.c$")
else()
  set(unused_codec_sources "/src/media/codecs/")
endif()
