package main

import (
	"embed"
	"io/fs"
	"log"

	"github.com/towpath-mcp/towpath/ext/skills"
	"github.com/towpath-mcp/towpath/server"
)

//go:embed skills_data
var skillFiles embed.FS

func init() { features = append(features, addSkills) }

func addSkills(s *server.Server) {
	folder, err := fs.Sub(skillFiles, "skills_data")
	if err == nil {
		err = skills.Enable(s, folder, nil)
	}
	if err != nil {
		log.Fatal(err)
	}
}
