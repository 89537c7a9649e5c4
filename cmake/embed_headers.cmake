# cmake -DROOT=... -DFILES=a;b -DOUTPUT=... -P embed_headers.cmake: the names and texts of headers, as C++ arrays.
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH name ${ROOT} ${file})
  file(READ ${file} text)
  string(APPEND names "\"${name}\",\n")
  string(APPEND texts "R\"header(${text})header\",\n")
endforeach()
file(WRITE ${OUTPUT} "const char* const kHeaderNames[] = {${names}};\nconst char* const kHeaderTexts[] = {${texts}};\n")
